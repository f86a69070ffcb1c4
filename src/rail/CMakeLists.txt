target_sources(mgi_objects PRIVATE
    cancel.c
    connect.c
    engine.c
    flow.c
    pairing.c
    path.c
    peer_table.c
    progress.c
    proxy.c
    rail.c
    receive.c
    relay.c
    schedule.c
    send.c
    thread.c
    watch.c)
