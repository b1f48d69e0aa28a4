"""What every workflow uses: stopping, starting activities, continue-as-new and labels."""
