target_sources(mgi_objects PRIVATE
    control.c
    gather.c
    local.c
    peers.c)
