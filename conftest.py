pytest_plugins = ["tfops.testing"]
