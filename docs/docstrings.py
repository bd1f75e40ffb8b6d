"""Shows the docstrings, which are plain text, properly in the manual's reference."""

import re

import griffe

ENTRY = re.compile(r"^(\w+(?:, \w+)*): ", re.MULTILINE)


class AsMarkdown(griffe.Extension):
    def on_instance(self, *, obj, **_):
        """Each "name: meaning" line becomes an item, and brackets stay text."""
        if obj.docstring:
            pieces = re.split(r"(`[^`]*`|(?<=\n\n) {4}.*(?:\n {4}.*)*)", obj.docstring.value)
            pieces[::2] = (
                re.sub(r"([\[\]*])", r"\\\1", p).replace("<", "&lt;") for p in pieces[::2]
            )
            obj.docstring.value = ENTRY.sub(r"\n- **\1**: ", "".join(pieces))
