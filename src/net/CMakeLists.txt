target_sources(mgi_objects PRIVATE
    acceptor.c
    address.c
    checksum.c
    connection.c
    frame.c
    handshake.c
    interfaces.c
    loop.c
    owner.c
    records.c
    session.c
    socket.c
    tls.c)
