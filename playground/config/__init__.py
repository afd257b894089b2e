"""The Config tab: a control for every generation option, beside a panel (the bench) that shows a reply's tokens."""
