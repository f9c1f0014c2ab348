"""What the operating system offers this process: cores, memory and mappings."""
