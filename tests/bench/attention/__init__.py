"""The attention suites. They have their own race, as each peer compiles in a process of its own."""
