"""The Config tab: all the options, and the bench beside them."""
