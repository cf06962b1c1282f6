"""Find and count objects in packed scenes."""
