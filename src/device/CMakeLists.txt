target_sources(mgi_objects PRIVATE
    admission.c
    copier.c
    memory.c
    nvtx.c
    pinned_pool.c
    probe.c
    shared.c)
