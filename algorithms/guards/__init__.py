"""What keeps a deployed policy within its log."""
