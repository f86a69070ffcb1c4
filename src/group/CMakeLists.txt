target_sources(mgi_objects PRIVATE
    addresses.c
    devices.c
    domain.c
    group.c
    local_group.c
    membership.c
    root.c
    survivors.c
    timeouts.c)
