header: {schema_version: 2.0.0, workflow_name: stray}
main: {activity: {type: loaded_nowhere}}
