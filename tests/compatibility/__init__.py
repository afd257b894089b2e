"""A program that follows the manual keeps working, and stored data keeps opening.

These tests use only the public surface, and compare it with a recording. The surface may grow beyond the recording.
"""
