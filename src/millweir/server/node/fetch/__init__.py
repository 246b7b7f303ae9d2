"""Both ends of Fetch: serving readers and followers, and following other leaders."""
