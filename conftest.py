pytest_plugins = ["graph_tests.sampling", "tfops.testing"]
