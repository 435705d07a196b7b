"""What every kind of stored thing shares: the layout, `Log`, attachments, leases and git."""
