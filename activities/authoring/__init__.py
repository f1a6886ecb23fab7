"""Users' own activities: the decorator, and the loading of their files and packages."""
