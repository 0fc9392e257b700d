"""Settings, what follows from them, and the reading of every file that people type or save."""
