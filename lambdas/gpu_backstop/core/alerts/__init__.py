"""When to tell people of what opens no incident."""
