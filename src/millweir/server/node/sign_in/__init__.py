"""Sign-in: SASL and client certificates, and the realm that puts each API behind its ACL rule.

A node where no ACLs apply imports only the files of the APIs, `sasl` and `act_as`.
"""
