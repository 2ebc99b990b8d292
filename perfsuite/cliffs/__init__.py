"""The search for shapes that are far slower than their neighbours."""
