"""Turn an export into a program, with the conditions under which that is right."""
