"""The backward passes of the two forms."""
