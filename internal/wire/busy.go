package wire

// BusyReply is the last line that a server writes, outside TLS, to a connection that it drops before the login to make
// room for others. It may follow any reply or TLS record. The server has done nothing, and the client may come back.
const BusyReply = "421 haul is busy; connect again\r\n"
