from callboard.spec.activities import ActivityType

ACTIVITIES: tuple[ActivityType, ...] = ()
