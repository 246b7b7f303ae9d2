"""A user's ACLs and quotas end with it."""

from millweir.protocol.messages import alter_user_scram_credentials as wire
from millweir.security.acls import Operation, ResourceType
from millweir.security.mechanisms import Mechanism
from millweir.server.access.authorizer import Authorizer
from millweir.server.controller.admin.users import alter_users
from millweir.server.metadata.records import AclChanged, QuotaChanged
from tests.server.controller.model import Model
from tests.support.security import acl

OWN = [acl("ann", "read", "topic", "payroll"), acl("ann", "write", "topic", "orders", deny=True)]
OTHERS = [acl("bob", "read", "topic", "orders"), acl("*", "write", "topic", "orders")]


def cluster_with_ann(settings=None):
    model = Model("a", settings=settings)
    new = [wire.ScramCredentialUpsertion("ann", each, 4096, b"salt", b"key") for each in Mechanism]
    model.admin(alter_users, wire.AlterUserScramCredentialsRequest([], new))
    model.apply([AclChanged(each, True) for each in OWN + OTHERS])
    entities = [("ann", None), ("ann", "web"), (None, "ann")]
    model.apply([QuotaChanged(*entity, {"producer_byte_rate": 1.0}) for entity in entities])
    return model


def delete(model, *mechanisms):
    gone = [wire.ScramCredentialDeletion("ann", each) for each in mechanisms]
    model.admin(alter_users, wire.AlterUserScramCredentialsRequest(gone))


def test_a_user_s_acls_and_quotas_go_with_its_last_credential():
    model = cluster_with_ann()
    delete(model, Mechanism.SCRAM_SHA_256)
    assert (list(model.image.acls), len(model.image.quotas)) == (OWN + OTHERS, 3)
    delete(model, Mechanism.SCRAM_SHA_512)
    assert (list(model.image.acls), list(model.image.quotas)) == (OTHERS, [(None, "ann")])


def test_deleting_the_only_user_of_a_topic_does_not_open_it_to_everyone():
    model = cluster_with_ann({"allow.everyone.if.no.acl.found": "true"})
    delete(model, *Mechanism)
    authorizer = Authorizer(model.image.acls, allows_unmentioned=True)
    for user in ("ann", "bob"):
        assert not authorizer.allows(user, "::1", Operation.READ, ResourceType.TOPIC, "payroll")
