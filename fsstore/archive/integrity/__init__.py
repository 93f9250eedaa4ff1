"""Checking a store and mending it: gather the evidence, judge it, then report or act."""
