"""Files that use all of the language between them."""

SHOP = r"""
// An order.
syntax = "proto3";
package shop.v1;
import "google/protobuf/timestamp.proto";
import public "google/type/money.proto";
import "confluent/meta.proto";
import "confluent/type/decimal.proto";
option java_package = "test." 'shop';
option optimize_for = SPEED;

message Order {
  option (confluent.message_meta) = { doc: "An \"order\"\n é" tags: ["a", "b"] };
  reserved 20, 30 to 40, 1000 to max;
  reserved "old";
  message Line { string sku = 1; Status status = 2; /* of the outer message */ }
  int64 id = 0x1 [json_name = "ID", deprecated = true];
  repeated Line lines = 02;
  map<string, Line> by_sku = 3;
  optional string note = 5;
  oneof payment { google.type.Money cash = 4; string card = 6; }
  confluent.type.Decimal total = 7 [
    (confluent.field_meta).params = { key: "scale", value: "2" },
    (confluent.field_meta).params = { key: "precision", value: "9" }
  ];
  .google.protobuf.Timestamp at = 8;
  repeated sint32 marks = 9 [packed = false];
  v1.Order.Line first = 10;
  enum Status { option allow_alias = true; NEW = 0; FRESH = 0; LOST = -1; reserved 5 to 6; };
}
message Empty {}
service Orders {
  rpc Place(Order) returns (stream Empty);
  rpc Find(stream Empty) returns (Order) { option idempotency_level = NO_SIDE_EFFECTS; }
}
"""

OLD = r"""
import "google/protobuf/descriptor.proto";
extend google.protobuf.FieldOptions { optional double weight = 50000; repeated Kind kinds = 50001; }
enum Kind { BIG = 2; SMALL = 1; }
message Old {
  required int32 a = 1 [default = -0x10, (weight) = -1.5e-3, (kinds) = BIG, (kinds) = SMALL];
  optional string b = 2 [default = "\t\303\251\u00e9"];
  optional bytes c = 3 [default = "\xff\0\""];
  optional double d = 4 [default = -inf];
  optional float e = 5 [default = 2.5];
  optional Kind f = 6 [default = SMALL];
  message Before {}
  repeated group Item = 7 { optional bool g = 8 [default = true]; }
  message After {}
  extensions 100 to 199;
  extend Old { optional int32 more = 100; }
}
"""

EDITION = """
edition = "2023";
option features.field_presence = IMPLICIT;
message New {
  reserved gone;
  int32 a = 1 [features.field_presence = EXPLICIT, default = 4];
  New inner = 2 [features.message_encoding = DELIMITED];
  repeated int32 b = 3 [features.repeated_field_encoding = EXPANDED];
}
"""

ALL = {"proto3": SHOP, "proto2": OLD, "edition": EDITION}
