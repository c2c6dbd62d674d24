package config

// Doubt says why valid settings promise copies that will not be made, or is empty.
// That is no error, since nodes of several kinds may share one file.
func (c Config) Doubt() string {
	global, tuned := c.BackupMode == BackupModeGlobal, c.Backups != Default().Backups
	switch {
	case c.Cluster == "" && tuned:
		return "backups does nothing without cluster"
	case c.Cluster == "":
	case global && c.Durability == DurabilityMemory:
		return "with durability memory this node has no backups, and its sessions end with it; " +
			"choose another durability, or set backup-mode local"
	case !global && tuned:
		return "backups does nothing with backup-mode local"
	}
	return ""
}
