"""Variants times cases times seeds. Side by side, a sweep, a search and a precision report are all that."""
