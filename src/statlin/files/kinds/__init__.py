"""One module for each family of things that a file can hold. Importing it registers its kinds.

A class says what it saves: `saved_fields()` gives its fields by their names in a file, and
`from_saved(**fields)` makes it again. A module here names the kind, encodes what is not plain
data, and checks what comes out of a file, which may be damaged, before the class sees it.
"""
