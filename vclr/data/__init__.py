"""The files that v-CLR trains on: annotations, views and object proposals."""
