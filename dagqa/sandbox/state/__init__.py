"""What tasks leave behind: capturing it, rolling it back, and comparing it by content."""
