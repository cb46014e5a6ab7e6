"""Reading and checking what users bring. All checking happens here, once."""
