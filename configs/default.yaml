# The default recipe is every key at its default value. `novadist train --keys` lists them.
