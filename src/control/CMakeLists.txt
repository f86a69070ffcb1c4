target_sources(mgi_objects PRIVATE
    agent.c
    channels.c
    controller.c
    hydra.c
    jobs.c
    launcher.c
    location.c
    planner.c
    records.c
    registry.c
    status.c
    tables.c
    token.c)
