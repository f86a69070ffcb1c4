target_sources(mgi_objects PRIVATE
    copy_cpu.c
    copy_gpu.c
    distances.c
    fields.c
    geometry.c
    grid.c
    halo.c
    lattice.c
    placement.c
    strided_copies.c
    update.c
    ways.c)
