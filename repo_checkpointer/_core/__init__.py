"""What every layer uses: errors, JSON, schemas, secrets and process hooks. Nothing here touches a store."""
