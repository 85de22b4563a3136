"""Finds the calls that a model writes as text, for an agent that parses its replies.

A format is data (`formats.yaml`, or a policy's `text_formats`). `catalog.Catalog` picks those that apply to a
request, and gives a `reader.TextReader`. That has the `marks` from which a reply is held, and reads its calls
with `bodies` and `edits`. Where parsers could differ, it gives every reading.
"""
