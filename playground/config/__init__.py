"""The Config tab: a control for every option, beside the bench, which shows a reply token by token."""
