"""What the long jobs share: settings, prompt files and caches."""
