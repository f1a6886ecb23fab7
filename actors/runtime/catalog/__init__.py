"""What has been published: workflows, their triggers, and the activities that are on offer."""
