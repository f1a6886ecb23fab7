"""What every language compiles to: the program tree, and the declarations around it."""
