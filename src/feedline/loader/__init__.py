"""Choose a plan, run it on threads or processes, collate and deliver."""
