"""The one account of failed time and its dollars, which mails, `status` and `report` all read."""
