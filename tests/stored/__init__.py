"""The stored samples are never made again: a new version of a format adds an archive beside them.

Their weights repeat with a short period, so that they compress.
"""
