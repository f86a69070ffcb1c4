target_sources(mgi_objects PRIVATE
    control.c
    dispatch.c
    first_loss.c
    gather.c
    local.c
    peers.c
    status.c)
