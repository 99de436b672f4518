"""The fair pipeline classes, and how they are loaded."""
