"""What the commands of `speedproof painn` do. Each has a module of its name, and the other modules are shared."""
