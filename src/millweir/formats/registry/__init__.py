"""Values that name their schema in a registry, as Confluent's serializers write them."""
