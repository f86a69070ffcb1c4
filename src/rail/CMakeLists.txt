target_sources(mgi_objects PRIVATE
    dial.c
    engine.c
    flow.c
    pairing.c
    path.c
    peer_table.c
    proxy.c
    rail.c
    receive.c
    relay.c
    schedule.c
    send.c
    thread.c
    watch.c)
