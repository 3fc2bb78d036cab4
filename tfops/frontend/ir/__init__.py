"""The program: what a capture yields and a `.keras` file stores."""
