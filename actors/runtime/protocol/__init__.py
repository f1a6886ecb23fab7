"""What the parts of the runtime agree on: mail, stored records, formats, settings and the clock."""
