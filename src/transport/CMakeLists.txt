target_sources(mgi_objects PRIVATE
    poller.c
    tcp.c
    transport.c)
